<?xml version="1.0" encoding="utf-8"?>
<TextView xmlns:android="http://schemas.android.com/apk/res/android"
    style="@style/Text.Quiet"
    android:paddingHorizontal="24dp"
    android:paddingVertical="8dp" />
