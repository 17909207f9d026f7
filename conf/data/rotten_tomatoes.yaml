# @package _global_
# Snippets of film reviews, negative or positive (Pang and Lee 2005).
suits: [sentiment, lm]

data:
  preset:
    hub: cornell-movie-review-data/rotten_tomatoes
