"""Evaluation of trackers on annotated sequences: data sets, metrics, stress tests and reports."""
