"""From a request to certified embeddings. `estimator.py` is the way in."""
