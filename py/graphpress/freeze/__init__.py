"""Turns a trained model, in any format, into one GraphDef with its weights as constants."""
