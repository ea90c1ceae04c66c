"""Sato, Yamada and Kashima's sampler, for models of plain means. The proof is docs/design/proof.md.

`approximability.py` is their Table 1, `draws.py` their Algorithms 2 and 3, and `paper.py` their sample sizes.
"""
