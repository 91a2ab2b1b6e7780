"""`graphpress serve`: a model on KServe's server. docs/serving.md is the manual."""
