# @package _global_
# For the classifier: a generated cue, which is the label, and then random digits.
defaults:
  - override /tokenizer: char

suits: [sentiment]

data:
  preset:
    demo: recall
    delay: 200 # the number of digits
