# The language model's demo: the language reference that comes with Python.
preset:
  demo: pydoc
