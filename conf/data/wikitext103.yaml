# @package _global_
# WikiText-103 (Merity et al. 2016), with its published tokens.
defaults:
  - override /tokenizer: whitespace

suits: [lm]

data:
  preset:
    hub: Salesforce/wikitext
    hub_config: wikitext-103-v1
