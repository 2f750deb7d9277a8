"""The user's saved captures: naming, saving and listing them."""
