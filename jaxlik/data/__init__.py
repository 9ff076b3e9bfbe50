"""Tables, formulas, designs, and the blocks of rows that compiled code reads."""
