<?xml version="1.0" encoding="utf-8"?>
<TextView xmlns:android="http://schemas.android.com/apk/res/android"
    style="@style/Text.Quiet"
    android:accessibilityHeading="true"
    android:fontFamily="sans-serif-medium"
    android:paddingBottom="8dp"
    android:paddingHorizontal="24dp"
    android:paddingTop="16dp"
    android:textColor="@color/accent" />
