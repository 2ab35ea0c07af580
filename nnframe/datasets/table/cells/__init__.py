"""What a cell says: a word, a number or a date, however it is spelled."""
