"""What is made of stored runs: rates, comparisons, baselines and calibration."""
