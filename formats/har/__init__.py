"""HTTP Archives (HAR 1.2)."""
