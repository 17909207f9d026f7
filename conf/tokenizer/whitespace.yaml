# For text that is already tokenised: every token is kept as it stands.
kind: whitespace
vocabulary_size: null # no limit
min_frequency: 1
lowercase: false
