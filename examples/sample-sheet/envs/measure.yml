channels: [conda-forge]
dependencies: [gawk=5]
