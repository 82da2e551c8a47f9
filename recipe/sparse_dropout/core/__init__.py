"""What every other part uses: settings, errors, files, progress and steps. It needs only the standard library."""
