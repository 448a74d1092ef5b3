"""Many runs at once: sweeps that train them, and reports that compare them."""
