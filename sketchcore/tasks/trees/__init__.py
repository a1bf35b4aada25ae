"""Decision trees: our own in `forest`, and those of LightGBM and XGBoost read by `dumps`."""
