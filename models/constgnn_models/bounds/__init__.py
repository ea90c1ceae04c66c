"""What can be proved of an answer, as arithmetic on numbers: no torch and no store. docs/proof.md."""
