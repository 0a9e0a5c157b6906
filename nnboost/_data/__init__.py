"""From a user's table or file to typed columns."""
