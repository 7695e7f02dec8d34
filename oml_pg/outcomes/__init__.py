"""Labels made in SQL at past dates, from the events that followed each date."""
