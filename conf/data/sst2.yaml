# @package _global_
# The sentences of the Stanford Sentiment Treebank, in two classes (Socher et al. 2013).
suits: [sentiment, lm]

data:
  preset:
    hub: SetFit/sst2
