# @package _global_
# The English named entities of CoNLL-2003 (Tjong Kim Sang and De Meulder 2003).
suits: [tagging]

data:
  preset:
    hub: lhoestq/conll2003
    tag_names: [O, B-PER, I-PER, B-ORG, I-ORG, B-LOC, I-LOC, B-MISC, I-MISC] # of ner_tags
