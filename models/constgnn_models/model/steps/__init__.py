"""What a model is made of. Each kind of step has one file, with all that is known of it.

A step computes with the methods of tensors, so that reading or listing a model does not import torch.
"""
