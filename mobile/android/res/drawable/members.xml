<?xml version="1.0" encoding="utf-8"?>
<vector xmlns:android="http://schemas.android.com/apk/res/android"
    android:width="24dp" android:height="24dp" android:viewportWidth="24" android:viewportHeight="24">
  <path android:strokeColor="#fff" android:strokeLineCap="round" android:strokeLineJoin="round" android:strokeWidth="1.9"
      android:pathData="M9,5 A3,3 0 1 0 9,11 A3,3 0 1 0 9,5 Z M3,19 C3,13.5 15,13.5 15,19 M15.5,5.2 A3,3 0 0 1 15.5,10.8 M18,15.2 C20,16 21,17.3 21,19" />
</vector>
