"""SAC with a recurrent context encoder, for tasks whose dynamics vary."""
