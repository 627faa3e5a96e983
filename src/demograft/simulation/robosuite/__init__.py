"""robosuite's tasks, as `robosuite:Lift` and so on, on the Gymnasium path."""
