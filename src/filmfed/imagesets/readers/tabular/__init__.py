"""Tables with a row an image: manifests, data frames and Parquet image sets."""
