# @package _global_
# Hourly loads and oil temperature of a transformer (Zhou et al. 2021, CC BY-ND 4.0), with the published split.
suits: [forecast]

data:
  split: [8640, 2880, 2880]
  preset:
    downloads:
      train:
        url: https://raw.githubusercontent.com/zhouhaoyi/ETDataset/1d16c8f4f943005d613b5bc962e9eeb06058cf07/ETT-small/ETTh1.csv
        sha256: f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066
