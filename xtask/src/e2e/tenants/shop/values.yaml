# An image with BusyBox.
busybox: ""
# What the Secret holds, and the server then answers.
owner: ""
