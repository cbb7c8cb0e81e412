"""Newton's method with continuation in the temperature."""
