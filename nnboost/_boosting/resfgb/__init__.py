"""ResFGB (Nitanda and Suzuki, 2018): a linear head on a representation that gains layers."""
