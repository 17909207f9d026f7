# Whole tokens in lower case, for a tagger, which reads case from the characters.
kind: whitespace
vocabulary_size: null # no limit
min_frequency: 2 # rarer words become <unk>, which is how the model learns to expect unknown ones
lowercase: true
