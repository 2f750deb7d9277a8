"""The base classes of the screens, panes, dialogs and menus."""
