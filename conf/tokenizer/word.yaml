# Words and punctuation marks.
kind: word
vocabulary_size: 30000 # at most
min_frequency: 2 # rarer words become <unk>, which is how the model learns to expect unknown ones
lowercase: false
