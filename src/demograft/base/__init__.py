"""What every other package needs: errors, settings, safe outputs, spaces, progress."""
