# @package _global_
# The classifier's demo: generated one-line reviews, with negation and contrast.
suits: [sentiment]

data:
  preset:
    demo: reviews
