"""Tables, states and policies in the forms of other libraries."""
