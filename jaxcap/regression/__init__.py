"""The learning curve of a data set. Private: use `jaxcap.learning_curve`."""
