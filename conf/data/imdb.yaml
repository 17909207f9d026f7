# @package _global_
# Long film reviews, negative or positive (Maas et al. 2011).
suits: [sentiment, lm]

data:
  preset:
    hub: stanfordnlp/imdb
