# @package _global_
# Long film reviews, negative or positive (Maas et al. 2011).
data:
  preset:
    hub: stanfordnlp/imdb
