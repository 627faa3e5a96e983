"""Tables and their states, in the forms that other libraries train on."""
