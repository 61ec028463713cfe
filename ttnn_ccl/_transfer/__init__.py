"""To and from torch: mappers, composers, creation and the weight cache."""
