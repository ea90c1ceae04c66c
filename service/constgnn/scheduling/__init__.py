"""Running many callers' work on one device: the queues, the worker, its audit and its metrics."""
