<?xml version="1.0" encoding="utf-8"?>
<FrameLayout xmlns:android="http://schemas.android.com/apk/res/android"
    android:layout_width="match_parent"
    android:layout_height="wrap_content"
    android:paddingHorizontal="16dp"
    android:paddingVertical="4dp">
  <Button
      android:id="@+id/button"
      style="?android:attr/borderlessButtonStyle"
      android:layout_width="match_parent"
      android:layout_height="wrap_content"
      android:background="@drawable/pill"
      android:filterTouchesWhenObscured="true"
      android:minHeight="56dp"
      android:paddingHorizontal="24dp"
      android:paddingVertical="8dp"
      android:textAllCaps="false"
      android:textSize="16sp" />
</FrameLayout>
