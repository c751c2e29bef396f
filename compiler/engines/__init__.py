"""The prediction engines. All reach the same leaves and add them in tree order."""
