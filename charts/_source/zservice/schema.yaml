# zservice has no values of its own.
