channels: [conda-forge]
dependencies: [zstd=1.5]
