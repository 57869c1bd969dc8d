"""What every layer shares: errors, array types, and the descriptions of uploads and ports."""
