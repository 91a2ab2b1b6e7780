"""Runs benchmark_model on an Android device, through adb."""
