"""Transfer entropy with no forecasting model: TENE, and ITENE for its intrinsic part."""
