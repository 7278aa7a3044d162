"""Learns a decision's head from its teaching cases, and scores other cases with that head."""
