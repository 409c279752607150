apiVersion: v2
name: shop
description: An ordinary application, which knows nothing of virtual clusters
version: 1.0.0
