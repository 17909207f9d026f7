# @package _global_
# Snippets of film reviews, negative or positive (Pang and Lee 2005).
data:
  preset:
    hub: cornell-movie-review-data/rotten_tomatoes
